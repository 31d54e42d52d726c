"""What Slicer holds of a module's panel."""

from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleWidget


class PanelWidget(ScriptedLoadableModuleWidget):
    """A subclass's `create` gives the logic and the class of the panel."""

    def create(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def setup(self) -> None:
        super().setup()
        self.logic, panel = self.create()
        self.panel = panel(self.logic, self.layout)

    def enter(self) -> None:
        self.panel.enter()

    def cleanup(self) -> None:
        self.panel.cleanup()
