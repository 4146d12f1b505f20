# A simulated cell that a stage carries through a light sheet, restored and deskewed in one step.
input:
  simulate:
    specimen: {name: cell, filaments: 30, shells: 14, spots: 120}
    shape: [48, 96, 128]
    peak_counts: 1000
    background_counts: 10
  voxel_um: [0.3, 0.104, 0.104]   # The stage's step, y and x.
  skew: {angle_deg: 31.5, along: x}
  background: 10
microscope:
  name: light-sheet
  na: 1.1
  immersion_index: water
  sample_index: water
  emission_nm: 520
  sheet_fwhm_um: 1.2
output: refocal-demo/light-sheet.ome.tif
