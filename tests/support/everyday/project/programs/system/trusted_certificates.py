import ssl

print(ssl.create_default_context().get_ca_certs()[0]["subject"])
