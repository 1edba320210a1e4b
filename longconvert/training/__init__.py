"""Fine-tuning and continued pretraining with Trainer."""
