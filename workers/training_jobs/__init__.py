"""TrainingJob: the API's job as a custom resource."""
