import pytest

from compaction_assets import api


def assert_refused(cli, shop, arguments, *, code, naming):
    before = shop.state()

    outcome = cli(*arguments)

    assert (outcome.code, outcome.out) == (code, "")
    (message,) = outcome.err.splitlines()
    assert message.startswith("Error: ")
    assert "Unexpected" not in message
    assert str(naming) in message
    assert shop.state() == before


@pytest.mark.parametrize(
    ("arguments", "code", "naming"),
    [
        (["plan", "db.odrers"], 1, "db.odrers"),
        (["compact", "orders"], 1, "'orders'"),
        (["compact", "db.[/bold]"], 1, "db.[/bold]"),
        (["compact", "db.orders", "--catalog", "nowhere"], 1, "nowhere"),
        (["compact"], 2, "TABLE"),
        (["compact", "db.orders", "--target-size", "1"], 2, "--target-file-size"),
        (["compact", "db.orders", "--target-file-size", "1,5GB"], 2, "--target-file-size"),
        (["compact", "db.orders", "--max-concurrent-groups", "-1"], 2, "--max-concurrent-groups"),
        (["compact", "db.orders", "--where", "town = 'Lima'"], 2, "town"),
        (["compact", "db.orders", "--where", "city = = 1"], 2, "--where cannot be 'city = = 1'"),
        (["compact", "db.orders", "--branch", "audit"], 2, "audit"),
    ],
)
def test_bad_argument_is_named(cli, shop, arguments, code, naming):
    assert_refused(cli, shop, arguments, code=code, naming=naming)


def test_missing_data_file_is_named(cli, shop):
    shop.inputs[8].unlink()

    assert_refused(cli, shop, ["compact", "db.orders"], code=1, naming=shop.inputs[8])


@pytest.mark.parametrize("bytes_left", [0, 200])
def test_cut_off_data_file_is_named(cli, shop, bytes_left):
    shop.inputs[8].write_bytes(shop.inputs[8].read_bytes()[:bytes_left])

    assert_refused(cli, shop, ["compact", "db.orders"], code=1, naming=shop.inputs[8])


@pytest.mark.parametrize("folder", ["data", "data/city=Oslo", "_compaction"])
def test_unwritable_folder_is_named(cli, shop, folder):
    # Unlike a permission, a file in the folder's place stops root too.
    obstacle = shop.folder / folder
    obstacle.parent.mkdir(exist_ok=True)
    obstacle.touch()

    assert_refused(cli, shop, ["compact", "db.orders"], code=1, naming=obstacle)


@pytest.mark.parametrize(
    ("arguments", "kind"), [(["db.odrers"], "failed"), (["db.orders", "--fast"], "usage")]
)
def test_error_is_json_when_json_is_asked_for(cli, shop, arguments, kind):
    outcome = cli("compact", *arguments, "--json")

    assert outcome.json["error"]["kind"] == kind
    assert outcome.err == f"Error: {outcome.json['error']['message']}\n"


def test_unforeseen_error_is_one_line_without_credentials(cli, shop, monkeypatch):
    def fail(*_):
        raise RuntimeError("cannot reach\npostgresql://user:hunter2@127.0.0.1/db")

    monkeypatch.setattr(api, "plan", fail)

    outcome = cli("plan", "db.orders")

    assert outcome.code == 1
    assert "RuntimeError: cannot reach postgresql://***@127.0.0.1/db" in outcome.err
