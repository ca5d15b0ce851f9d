def drop(client, image):
    raise NotImplementedError
