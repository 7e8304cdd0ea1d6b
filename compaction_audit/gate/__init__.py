"""What fails the floor: probes, the policy and the baseline."""
