name: refocal
display_name: refocal
contributions:
  commands:
    - id: refocal.read
      title: Open with refocal
      python_name: refocal_napari.reader:get_reader
    - id: refocal.widget
      title: Restore an image
      python_name: refocal_napari.widget:RefocalWidget
  readers:
    # "*" would have napari ask which reader to use for every table and photograph. The widget
    # itself takes a file of any name.
    - command: refocal.read
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.lsm", "*.stk", "*.ome", "*.png", "*.nd2",
         "*.czi", "*.lif", "*.dv", "*.r3d", "*.oir", "*.oib", "*.oif", "*.ims", "*.ics", "*.zarr",
         # Microscopes' formats for which there is a bioio plugin.
         "*.sldy", "*.sld", "*.vsi", "*.nd", "*.lof", "*.xlef", "*.lei", "*.zvi", "*.mvd2", "*.pic",
         "*.ipl", "*.msr", "*.obf", "*.flex", "*.xdce", "*.htd", "*.mrc", "*.dcimg", "*.sif"]
  widgets:
    - command: refocal.widget
      display_name: Restore
