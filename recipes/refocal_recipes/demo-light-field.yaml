# A simulated pollen grain, recorded in one light-field frame and restored as a volume.
input:
  simulate:
    specimen: {name: pollen, diameter_um: 56, depth_um: 38}
    shape: [1, 315, 315]
    operator:                   # On finer voxels than those that restore it.
      z_um: {start: 0, stop: 76, step: 2}
      supersample: 12
    peak_counts: 5000
    background_counts: 5
  background: 5
microscope:
  name: light-field
  magnification: 20
  na: 0.5
  immersion_index: 1.33
  sample_index: 1.33
  emission_nm: 525
  lenslet_pitch_um: 125
  lenslet_focal_length_um: 2500
operator:
  name: light-field
  z_um: {start: 0, stop: 76, step: 4}
  supersample: 8
  pixels_per_lenslet: 15
solver: {name: rl, iterations: 60}
output: refocal-demo/pollen.ome.tif
