# Broxton et al., Fig. 8: a pollen-like grain as a whole volume, at 60x / 1.4.
input:
  simulate:
    specimen: {name: pollen, diameter_um: 24}
    shape: [1, 255, 255]
    # On other voxels than those that restore it.
    operator: {supersample: 10, z_um: {start: -12, stop: 12, step: 0.5}}
    peak_counts: 10000
  background: 0
microscope:
  name: light-field
  magnification: 60
  na: 1.4
  immersion_index: 1.515
  sample_index: 1.515
  emission_nm: 525
  lenslet_pitch_um: 125
  lenslet_focal_length_um: 2500
operator:
  name: light-field
  z_um: {start: -12, stop: 12, step: 1}
  supersample: 8
  pixels_per_lenslet: 15
  pupil_scale: 1
  free_planes: false
solver: {name: rl, iterations: 30}
compare:
  - {label: refocusing, solver: refocus, operator: {antialias: false}}
  - {label: as in the paper, solver: {accelerate: false}, operator: {antialias: false}}
  - {label: defaults, operator: {pupil_scale: auto, free_planes: true}}
figures:
  - {name: slices, z_um: [-8, -4, 0, 4, 8]}
output: broxton-pollen
