version: 1
input:
  path: ../light-field.tif
  axes: null
  positions: null
  crop: null
  simulate: null
  voxel_um: [null, null, null]
  first_focus_um: 0.0
  z_direction: into-sample
  background: 5.0
microscope:
  name: light-field
  na: 0.5
  immersion_index: 1.33
  sample_index: 1.33
  vectorial: false
  coverslip_um: 170.0
  coverslip_index: 1.515
  design_coverslip_um: null
  design_coverslip_index: null
  design_immersion_index: null
  working_distance_um: null
  emission_nm: 525.0
  magnification: 20.0
  lenslet_pitch_um: 125.0
  lenslet_focal_length_um: 2500.0
  lenslet_shape: square
  fill_factor: 1.0
  sensor_distance_um: null
  native_depth_um: null
camera:
  offset: null
  gain: null
  read_noise: null
  dark: null
  flat: null
  saturation: null
  hot_pixels: []
  blank: 0.0
  plane_gains: null
operator:
  name: light-field
  white: null
  pixels_per_lenslet: 9
  lenslets: null
  antialias: true
  z_um:
    start: 0.0
    stop: 40.0
    step: 10.0
  supersample: 4
  voxel_depth_um: 0
  tolerance: 0.005
solver:
  name: rl
  iterations: 20
  held_out_seed: null
  accelerate: true
  head_start: 15
output: light-field.ome.tif
device: cpu
memory_gb: 19.95
record:
  origin_um: [0.0, 0.4340278, 0.4340278]
  voxel_um: [10.0, 1.5625, 1.5625]
  shape:
    t: 1
    c: 1
    z: 5
    y: 36
    x: 36
  iterations: 20
  methods: 'Images were restored with refocal 0.1.0, using the operator "light-field" (A volume from one
    light-field frame, by wave optics; pixels_per_lenslet 9, z_um (start 0, stop 40, step 10)). The point-spread
    function was "light-field" (A fluorescence microscope with an array of lenslets in its image plane;
    na 0.5, immersion_index 1.33, sample_index 1.33, emission_nm 525, magnification 20, lenslet_pitch_um
    125, lenslet_focal_length_um 2500). The background was taken as 5 counts. The solver "rl" (Richardson-Lucy:
    the same update as dv-em, under its other name) ran for 20 iterations. The restored voxels measure
    10 x 1.562 x 1.562 um (z, y, x).'
  notes: []
  pixels_left_out: {}
  tiles: [1, 1]
  jobs: 1
  jobs_resumed: 0
  device: cpu
  seconds:
    operator: 0.052
    read: 0.009
    solve: 0.037
    resolve: 0.079
    write: 0.051
    total: 0.235
  peak_memory_gb: 0.125
  predicted_memory_gb: 0.152
  versions:
    refocal: 0.1.0
    python: 3.11.7
    numpy: 2.4.6
    scipy: 1.17.1
    tifffile: 2026.3.3
  plugins:
  - operators (refocal 0.1.0)
  - psf (refocal 0.1.0)
  - recipes (refocal 0.1.0)
  - solvers (refocal 0.1.0)
  input_hashes:
    /data/light-field.tif: sha256:1eb568231c2c27332ce4bd4326dce25bb8f2b84f4fcf460a008ce9b4664aec1d
  fingerprint: 2101aa59954a83c27c56e777
