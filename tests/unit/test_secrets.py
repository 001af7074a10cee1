import json

import pytest

from plugins.module_utils._common.secrets import redact_pair


@pytest.mark.parametrize(
    "make_object",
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
def test_secret_is_redacted_but_its_change_shows_in_the_diff(make_object):
    before, after = redact_pair(make_object("s3cr3t-1"), make_object("s3cr3t-2"), set())
    unchanged = redact_pair(make_object("s3cr3t-1"), make_object("s3cr3t-1"), set())

    assert "s3cr3t" not in json.dumps([before, after])
    assert before != after
    assert unchanged == (before, before)


def test_secret_names_and_image_digests_are_not_redacted():
    obj = {"secretName": "licence", "image": "a/b:1@sha256:0", "env": [{"name": "IMAGE_PULL_SECRETS", "value": "pull"}]}
    assert redact_pair(None, obj, set()) == (None, obj)
