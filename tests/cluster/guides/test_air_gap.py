from ..policy.test_airgap import deployed_images


def test_air_gap(lab, api, follow, home):
    lab.add_gpu_nodes(1, discovered=False)

    follow("docs/guides/air-gap.md", not_run=["skopeo"]).finish()

    on_the_mirror = {line.split()[1] for line in (home / "images.txt").read_text().splitlines()}
    assert "mirror.example.com/gpu/nvidia/driver:580.178.04-ubuntu24.04" in deployed_images(api)
    assert deployed_images(api) <= on_the_mirror
