"""Using a trained model: samples, animations and exports."""
