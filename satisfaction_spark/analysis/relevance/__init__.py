"""Result relevance per query, and offline evaluation of alternative rankers."""
