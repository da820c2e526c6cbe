policy: {channels: 8, reference_batch: 32}
evolution: {initial_range: 10, initial_deviation: 2, deviation_rate: 0.02}
