# Broxton et al., Figs. 5 and 6: a USAF target through depth, at 40x / 0.8.
input:
  simulate:
    specimen: {name: usaf, groups: [7, 8, 9]}
    shape: [1, 615, 615]
    operator: {supersample: 32}     # Voxels half the size of those that restore it.
    peak_counts: 10000
  background: 0
camera: {blank: null}               # The zeros around the target are dark, not padding.
microscope:
  name: light-field
  magnification: 40
  na: 0.8
  immersion_index: 1.33
  sample_index: 1.33
  emission_nm: 525
  lenslet_pitch_um: 125
  lenslet_focal_length_um: 3040
operator:
  name: light-field
  z_um: -10
  supersample: 16
  pixels_per_lenslet: 15
  antialias: false
  pupil_scale: 1
compare:
  - {label: refocusing, solver: refocus}
  - {label: deconvolution, solver: {name: rl, accelerate: false, iterations: 30}}
figures:
  - name: usaf-through-depth
    z_um: [-40, -30, -25, -20, -15, -10, -7.5, -5, -2.5, 0, 2.5, 5, 7.5, 10, 15, 20, 25, 30, 40]
    shown_um: [0, -10, -25, -40]
output: broxton-usaf-40x
