# The fields of a grant that came with described logins.
grants:
  cloud:
    trust: [any]
    logins: [https://cloud.test/v3/auth/tokens, PUT http://metadata.test/latest/api/token]
    files: [file:/etc/cloud/clouds.yaml]
    secretFields: [pin]
    credentials: [header:x-subject-token]
