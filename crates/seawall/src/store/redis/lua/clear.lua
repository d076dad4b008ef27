start_epoch()
