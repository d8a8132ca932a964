# Every GPU of one machine: accelerate launch --config_file examples/accelerate/ddp.yaml run_multiple_choice.py ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
