"""Stand-ins for the CTK and qMRML widgets that the panels use. A test checks their names against Slicer's headers."""

import re
from typing import ClassVar

import slicer
import vtk
from PySide6 import QtCore, QtGui, QtWidgets


class ctkCollapsibleButton(QtWidgets.QAbstractButton):
    PROPERTIES = ("collapsed",)
    SIGNALS: ClassVar = {"contentsCollapsed(bool)": "folded"}
    BAR = 26
    folded = QtCore.Signal(bool)

    def __init__(self):
        super().__init__(checkable=True, checked=True)
        self.setContentsMargins(0, self.BAR, 0, 0)
        self.setSizePolicy(QtWidgets.QSizePolicy.Preferred, QtWidgets.QSizePolicy.Preferred)
        self.toggled.connect(lambda shown: self.setMaximumHeight(2**24 - 1 if shown else self.BAR + 2))
        self.toggled.connect(lambda shown: self.folded.emit(not shown))

    collapsed = property(lambda self: not self.isChecked(), lambda self, value: self.setChecked(not value))

    def paintEvent(self, event):
        painter, option = QtGui.QPainter(self), QtWidgets.QStyleOptionButton()
        option.initFrom(self)
        option.rect = QtCore.QRect(0, 0, self.width(), self.BAR)
        self.style().drawControl(QtWidgets.QStyle.CE_PushButtonBevel, option, painter, self)
        text = f"  {'▸' if self.collapsed else '▾'}  {self.text()}"
        painter.drawText(option.rect, QtCore.Qt.AlignVCenter | QtCore.Qt.TextShowMnemonic, text)


class ctkPathLineEdit(QtWidgets.QWidget):
    """As the real one, it signals no path that is empty, or that lacks the extensions of its filters, `*` or not."""

    PROPERTIES = ("currentPath", "filters", "nameFilters", "showHistoryButton", "sizeAdjustPolicy")
    SIGNALS: ClassVar = {"currentPathChanged(QString)": "changed", "validInputChanged(bool)": "validity"}
    CONSTANTS: ClassVar = {
        "Dirs": 1,
        "Files": 2,
        "Readable": 0x10,
        "Writable": 0x20,
        "AdjustToMinimumContentsLength": 2,
    }
    changed, validity = QtCore.Signal(str), QtCore.Signal(bool)

    def __init__(self):
        super().__init__()
        self.filters, self.nameFilters, self.showHistoryButton, self.sizeAdjustPolicy = 7, [], True, 0
        self.line, layout = QtWidgets.QLineEdit(), QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.line)
        layout.addWidget(QtWidgets.QToolButton(text="…"))
        self.valid = False
        self.line.textChanged.connect(self._edited)

    def _edited(self, path):
        extensions = tuple(re.findall(r"\*(\.\w+)", " ".join(self.nameFilters)))
        before, self.valid = self.valid, path.endswith(extensions) if extensions else bool(path)
        if self.valid:
            self.changed.emit(path)
        if self.valid != before:
            self.validity.emit(self.valid)

    currentPath = property(lambda self: self.line.text(), lambda self, path: self.line.setText(path))


class qMRMLNodeComboBox(QtWidgets.QWidget):
    """As the real one, it is empty and disabled without a scene, and moves to a neighbour when its node is removed.

    It ignores nodes while a scene loads, and makes its list anew once a scene is loaded or closed.
    """

    PROPERTIES = ("addEnabled", "nodeTypes", "noneDisplay", "noneEnabled", "removeEnabled", "showChildNodeTypes")
    METHODS = ("addAttribute", "currentNode", "setCurrentNode", "setMRMLScene")
    SIGNALS: ClassVar = {"currentNodeChanged(vtkMRMLNode*)": "changed", "nodeActivated(vtkMRMLNode*)": "activated"}
    changed, activated = QtCore.Signal(object), QtCore.Signal(object)

    def __init__(self):
        super().__init__(enabled=False)
        self.nodeTypes, self.noneDisplay, self.noneEnabled, self.showChildNodeTypes = [], "None", False, True
        self.addEnabled = self.removeEnabled = True
        self.scene, self.attributes, self.box = None, {}, QtWidgets.QComboBox()
        self.box.setSizeAdjustPolicy(QtWidgets.QComboBox.AdjustToMinimumContentsLengthWithIcon)
        layout = QtWidgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.box)
        self.box.currentIndexChanged.connect(lambda: self.changed.emit(self.currentNode()))
        self.box.activated.connect(lambda: self.activated.emit(self.currentNode()))

    def addAttribute(self, node_type, name, value):
        self.attributes[name] = value

    def setMRMLScene(self, scene):
        self.scene = scene
        self.setEnabled(True)
        if self.noneEnabled:
            self.box.addItem(self.noneDisplay)
        self._refill()
        self.tags = [
            scene.AddObserver(scene.EndImportEvent, self._refill),
            scene.AddObserver(scene.EndCloseEvent, self._refill),
            scene.AddObserver(scene.NodeAddedEvent, self._added, 10.0),
            scene.AddObserver(scene.NodeAboutToBeRemovedEvent, self._removed, -10.0),
        ]

    def _refill(self, *_):
        for index in reversed(range(self.noneEnabled, self.box.count())):
            self.box.removeItem(index)
        for node in list(self.scene.GetNodes()):
            self._offer(node)

    def pick(self, node):
        """The user's click on an entry."""
        with QtCore.QSignalBlocker(self):
            self.setCurrentNode(node)
        self.changed.emit(self.currentNode())
        self.activated.emit(self.currentNode())

    def release(self):
        for tag in self.tags:
            self.scene.RemoveObserver(tag)

    def _offer(self, node):
        """The real one also follows later changes of name and attribute; `setCurrentNode` catches up with them."""
        typed = any(node.IsA(k) if self.showChildNodeTypes else node.GetClassName() == k for k in self.nodeTypes)
        marked = all(node.GetAttribute(name) == value for name, value in self.attributes.items())
        if typed and marked and not node.GetHideFromEditors() and self.box.findData(node.GetID()) < 0:
            self.box.addItem(node.GetName(), node.GetID())

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _added(self, scene, event, node):
        if not scene.IsImporting():
            self._offer(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _removed(self, scene, event, node):
        self.box.removeItem(self.box.findData(node.GetID()))

    def currentNode(self):
        return self.scene.GetNodeByID(self.box.currentData()) if self.box.currentData() else None

    def setCurrentNode(self, node):
        if node and self.scene:
            self._offer(node)
        before, index = self.box.currentIndex(), self.box.findData(node.GetID()) if node else -1
        self.box.setCurrentIndex(0 if index < 0 and self.noneEnabled else index)
        if index not in (-1, before):  # the real one gets there by a simulated Enter key
            self.box.activated.emit(index)


class qMRMLTableView(QtWidgets.QTableWidget):
    METHODS = ("mrmlTableNode", "setMRMLScene", "setMRMLTableNode")

    def __init__(self):
        super().__init__()
        self.node = None
        self.itemChanged.connect(lambda item: self.node.SetCellText(item.row(), item.column(), item.text()))

    def setMRMLScene(self, scene):
        """The real one then shows its view node's table after each batch of changes; with no view node, none."""
        assert isinstance(scene, slicer.vtkMRMLScene)
        scene.AddObserver(scene.EndBatchProcessEvent, lambda *_: self.setMRMLTableNode(None))

    def mrmlTableNode(self):
        return self.node

    def setMRMLTableNode(self, node):
        self.node = node
        self.setRowCount(node.GetNumberOfRows() if node else 0)
        self.setColumnCount(node.GetNumberOfColumns() if node else 0)
        with QtCore.QSignalBlocker(self):
            for column in range(self.columnCount()):
                name = node.GetColumnName(column)
                self.setHorizontalHeaderItem(column, QtWidgets.QTableWidgetItem(node.GetColumnTitle(name) or name))
                for row in range(self.rowCount()):
                    self.setItem(row, column, QtWidgets.QTableWidgetItem(node.GetCellText(row, column)))


STAND_INS = [ctkCollapsibleButton, ctkPathLineEdit, qMRMLNodeComboBox, qMRMLTableView]
