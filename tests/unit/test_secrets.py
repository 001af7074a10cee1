import json

import pytest

from plugins.module_utils._common.secrets import redact_pair


@pytest.mark.parametrize(
    "holder",
    [
        lambda secret: {"env": [{"name": "NGC_API_KEY", "value": secret}]},
        lambda secret: {"env": [{"name": "MIRROR", "value": f"https://me:{secret}@mirror/a"}]},
        lambda secret: {"args": [f"--proxy=http://me:a/{secret}@proxy:3128"]},
        lambda secret: {"env": [{"name": "https_proxy", "value": f"me:a/{secret}@proxy:3128"}]},
        lambda secret: {"env": [{"name": "https_proxy", "value": f"me:{secret}@proxy:3128"}]},
        lambda secret: {"data": {"client_configuration_token.tok": secret}},
        lambda secret: {"spec": {"configMaps": {"licence": {"client_configuration_token.tok": secret}}}},
    ],
)
def test_secret_is_hidden_and_its_change_still_shows(holder):
    before, after = redact_pair(holder("s3cr3t-1"), holder("s3cr3t-2"), set())
    same = redact_pair(holder("s3cr3t-1"), holder("s3cr3t-1"), set())

    assert "s3cr3t" not in json.dumps([before, after])
    assert before != after
    assert same == (before, before)


def test_names_of_secrets_and_image_digests_are_shown():
    obj = {"secretName": "licence", "image": "a/b:1@sha256:0", "env": [{"name": "IMAGE_PULL_SECRETS", "value": "pull"}]}
    assert redact_pair(None, obj, set()) == (None, obj)
