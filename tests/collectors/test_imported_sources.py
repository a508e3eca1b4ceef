import pytest

from collectors.source.imported_sources import sources_digest


@pytest.mark.parametrize("installed", [False, True])
def test_a_digest_follows_imports_until_it_reaches_an_installed_library(tmp_path, monkeypatch, installed):
    library = f"library_{installed}"
    (tmp_path / library / "inner/bare").mkdir(parents=True)
    (tmp_path / library / "__init__.py").write_text("from .inner.bare import kernels")
    (tmp_path / "host.py").write_text(f"import {library}")
    if installed:
        (tmp_path / f"{library}-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)

    def digest_with(source):
        (tmp_path / library / "inner/bare/kernels.py").write_text(source)
        return sources_digest.__wrapped__(str(tmp_path / "host.py"), "")

    assert digest_with("x = 1") == digest_with("x = 1  # A comment.")
    assert (digest_with("x = 1") == digest_with("x = 2")) == installed
