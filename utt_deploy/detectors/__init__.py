"""Sources of detections: hub models, YOLO files, MOTChallenge files and the caller."""
