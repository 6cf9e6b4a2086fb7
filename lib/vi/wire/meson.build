wire_sources = files(
  'counters.c',
  'crc32c.c',
  'endpoint.c',
  'format.c',
  'handshake.c',
  'requester.c',
  'responder.c',
  'station.c',
  'stream.c',
  'window.c',
)
