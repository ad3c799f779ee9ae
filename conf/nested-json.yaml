# A tracker's JSON Lines. Each value under `columns` is a field, or any Spark SQL expression.
input:
  columns:
    user_id: context.visitor.id
    timestamp: sent_at
    action: event
    query: properties.text
    result_count: properties.total
    position: properties.rank
    device: lower(context.device.type)
  attributes: [properties.sort]
  actions: {search: query, item_click: click, checkout: convert}
