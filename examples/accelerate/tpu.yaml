# Every chip of one TPU machine, with torch_xla installed. The launcher imports the script and calls its main().
compute_environment: LOCAL_MACHINE
distributed_type: XLA
main_training_function: main
num_processes: 8
