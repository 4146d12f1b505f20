# Broxton et al., Figs. 1, 5 and 6: a USAF target through depth, at 20x / 0.5.
input:
  simulate:
    specimen: {name: usaf, groups: [6, 7, 8, 9]}
    shape: [1, 615, 615]
    operator: {supersample: 32}     # Voxels half the size of those that restore it.
    peak_counts: 10000
  background: 0
camera: {blank: null}               # The zeros around the target are dark, not padding.
microscope:
  name: light-field
  magnification: 20
  na: 0.5
  immersion_index: 1.33
  sample_index: 1.33
  emission_nm: 525
  lenslet_pitch_um: 125
  lenslet_focal_length_um: 2432
operator:
  name: light-field
  z_um: -15
  supersample: 16
  pixels_per_lenslet: 15
  antialias: false
  pupil_scale: 1
compare:
  - {label: refocusing, solver: refocus}
  - {label: deconvolution, solver: {name: rl, accelerate: false, iterations: 30}}
figures:
  - name: usaf-through-depth
    z_um: [-100, -80, -60, -50, -40, -30, -20, -15, -10, -5, 0, 5, 10, 15, 20, 30, 40, 50, 60, 80, 100]
    shown_um: [0, -15, -50, -100]
output: broxton-usaf-20x
