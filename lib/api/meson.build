api_sources = files('netvm.c')
exports = meson.current_source_dir() / 'exports.map'
