"""Moving an alias together with the live repository: to promote, to roll back and to retire."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.damage import RESTORE, reporting
from ctrflow.artifacts.locks import exclusive
from ctrflow.config.promotion import PromotionConfig
from ctrflow.errors import UserError
from ctrflow.full_disk import naming_full_disk
from ctrflow.release import version_notes
from ctrflow.release.live_repository import LiveRepository
from ctrflow.serving.repository import CHALLENGER_SUFFIX, Export
from ctrflow.serving.triton_server import TritonServer
from ctrflow.tracking.registry import CHALLENGER, CHAMPION, AliasState, Registry, Version


class Releases:
    def __init__(self, name: str, registry: Registry, rules: PromotionConfig) -> None:
        self._name, self.registry = name, registry
        self._root = storage.locate(rules.repository) if rules.repository else None
        self._server = (
            TritonServer(rules.triton, rules.load_timeout_seconds) if rules.triton else None
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        """MLflow has no compare-and-swap. The lock is in the repository, or else a local one."""
        database = self.registry.store.database
        folder = self._root or UPath(database.parent if database else storage.home())
        with ExitStack() as stack:
            with storage.reaching(folder):
                stack.enter_context(exclusive(folder / f".ctrflow-{self._name}.lock", wait=True))
            yield

    def reconcile(self) -> None:
        """Have the repository serve what the aliases name."""
        state = self.registry.alias_state() if self._root else AliasState()
        for alias in (CHAMPION, CHALLENGER):
            self._republish(alias, state)

    def move(self, alias: str, version: Version, expected: AliasState) -> bool:
        """Publish, and then set the alias. Does nothing if the champion or the hold has changed."""

        def is_as_expected() -> bool:
            current = self.registry.alias_state()
            is_same_champion = current.aliases.get(CHAMPION) == expected.aliases.get(CHAMPION)
            return is_same_champion and current.hold == expected.hold

        if not is_as_expected():
            return False
        self._publish(alias, version)
        try:
            if is_as_expected():
                self.registry.set_alias(alias, version.number)
                return True
        except BaseException:
            with suppress(Exception):  # if this fails too, a rerun reconciles it
                self._republish(alias, expected)
            raise
        self.reconcile()
        return False

    def roll_back(self, to: int | None) -> str:
        with self.lock():
            state = self.registry.alias_state()
            if (champion := self.registry.find(state.aliases.get(CHAMPION))) is None:
                raise UserError(
                    f"{self._name} has no champion in {self.registry.store.public_registry_uri}, "
                    "so there is nothing to roll back. Check the config's name and tracking.uri."
                )
            unfinished = state.hold if state.hold and not state.hold["done"] else None
            number = to or (unfinished["to"] if unfinished else None)
            target = self._former_champion(champion, number)
            self.refuse_damaged(target)
            left = unfinished["from"] if unfinished and not to else champion.number
            hold = {"from": left, "to": target.number, "since": now(), "done": False}
            self.registry.set_hold(hold)  # first, so that a killed rollback is not promoted over
            if not self.move(CHAMPION, target, AliasState(state.aliases, hold)):
                raise UserError(
                    "The champion has changed meanwhile. Look at it, and run this again."
                )
            if left > target.number:
                verdict = f"version {left} was rolled back to version {target.number}"
                self.registry.tag(left, outcome="rolled back", verdict=verdict)
                self._note(left, f"Rolled back to version {target.number}")
            if left > target.number and state.aliases.get(CHALLENGER) == left:
                # Its clients keep getting answers, and no longer from the model at fault.
                self.move(CHALLENGER, target, self.registry.alias_state())
                progress.say(f"the challenger was version {left} too, and is rolled back with it")
            if target.tags.get("outcome") == "rolled back":
                self.registry.tag(target.number, verdict=f"restored on {now()[:10]}.")
            self.registry.tag(target.number, outcome="promoted")
            self._note(target.number, f"Restored in place of version {left}")
            self.registry.set_hold(hold | {"done": True})
        version_notes.describe_rollback_in_runs(self.registry, left, target, now()[:10])
        version_notes.update_older(self.registry, max(left, target.number))
        text = f"Version {target.number} is the champion of {self._name} again, instead of {left}."
        trained = self.registry.find(int(champion.tags.get("refresh_of", 0)) or None)
        if trained and trained.number <= target.number and (before := trained.tags.get("previous")):
            text += f" It has the same weights. For those before them, add --to {before}."
        return text

    def retire_challenger(self) -> str:
        """The repository first: after a kill, the alias that is left says what to finish."""
        with self.lock():
            aliases = self.registry.alias_state().aliases
            live = self._live(CHALLENGER)
            if live and live.withdraw():
                progress.say(f"{live.name} is removed from {storage.shown(self._root or '')}")
            if (number := aliases.get(CHALLENGER)) is None:
                return (
                    f"{self._name} has no challenger in {self.registry.store.public_registry_uri}."
                )
            version = self.registry.find(number)
            if version and version.tags.get("outcome") == CHALLENGER:  # and not approved since
                verdict = f"version {number} was the challenger, and has been retired"
                self.registry.tag(number, outcome="retired", verdict=verdict)
                self._note(number, "Retired")
            self.registry.delete_alias(CHALLENGER)
        return f"Version {number} is no longer the challenger of {self._name}."

    def release(self) -> str:
        with self.lock():
            if not self.registry.alias_state().hold:
                return f"Promotion of {self._name} is not on hold."
            self.reconcile()
            self.registry.set_hold(None)
        return f"Promotion of {self._name} is released."

    def _note(self, number: int, event: str) -> None:
        self.registry.describe(number, "since", f"{event} on {now()[:10]}.")

    def _former_champion(self, champion: Version, number: int | None) -> Version:
        if number is None and not champion.tags.get("previous"):
            raise UserError(
                f"Version {champion.number} is the first champion of {self._name}, so there is "
                "none to go back to."
            )
        number = number or int(champion.tags["previous"])
        target = self.registry.find(number)
        if target is None or "promoted_at" not in target.tags:
            raise UserError(
                f"Version {number} of {self._name} "
                f"{'has never been the champion' if target else 'is not in the registry'}. Name "
                "a former champion with --to."
            )
        return target

    def refuse_damaged(self, version: Version) -> None:
        """Publishing checks a version. Without a repository, nothing else would."""
        if self._root is None:
            with self.registry.downloaded(version) as folder, reporting(RESTORE):
                Export.find(folder).verify()

    def _republish(self, alias: str, state: AliasState) -> None:
        if version := self.registry.find(state.aliases.get(alias)):
            self._publish(alias, version)

    def _live(self, alias: str) -> LiveRepository | None:
        name = self._name + (CHALLENGER_SUFFIX if alias == CHALLENGER else "")
        return None if self._root is None else LiveRepository(self._root, name, self._server)

    def _publish(self, alias: str, version: Version) -> None:
        if self._root is None or (live := self._live(alias)) is None:
            return
        export = version.tags.get("export", "")
        with naming_full_disk(self._root):
            is_new = live.publish(version.number, export, lambda: self.registry.downloaded(version))
        if is_new:
            checked = "; a Triton in explicit mode must now load it"
            if self._server:
                checked = f", and Triton at {self._server.address} serves it"
            where = f"{live.name} in {storage.shown(self._root)}"
            progress.say(f"version {version.number} is published as {where}{checked}")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
