# A file that contains only queries, has no header and is encoded in GB18030.
input:
  format: tsv
  options: {header: false, encoding: GB18030}
  columns: {user_id: _c0, timestamp: _c1, query: _c2, action: "'query'"}
  time_format: yyMMddHHmmss
  time_zone: Asia/Shanghai
