"""Amazon Bedrock and Google Vertex AI: the built-in formats, at a cloud's URLs and with its credentials.

Their replies are those of the formats that they extend, so they keep those formats' names.
"""
