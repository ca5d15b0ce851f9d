"""Looking inside an image."""


def output_of(client, image, *command):
    """What a command prints. The SDK's `run` follows the log, whose end Docker 20.10 can then lose."""
    container = client.containers.run(image, command, detach=True, network_mode="none")
    try:
        assert container.wait()["StatusCode"] == 0, container.logs()
        return container.logs(stderr=False)
    finally:
        container.remove(force=True)
