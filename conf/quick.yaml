# For a trial run: fewer trees and folds train faster, but give less accurate models.
training: {max_trees: 2, folds: 3}
