"""The torch function mode, and what keeps it working under Dynamo, in threads and in inference."""
