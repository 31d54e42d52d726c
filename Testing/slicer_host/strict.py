"""Makes PySide6 objects behave as PythonQt's do, and refuse what they refuse."""

import inspect

from PySide6 import QtCore

# The Qt methods that a panel may call. Add one only after finding it in Qt 5.15, which is what Slicer ships.
QT5_METHODS = {
    *("addItem", "clear"),  # QComboBox
    *("addRow", "addStretch", "addWidget", "layout", "setContentsMargins", "setLayout"),  # layouts
    *("resizeColumnsToContents", "verticalHeader"),  # QTableView
    *("click", "setRange", "setSingleShot", "start", "stop"),  # QAbstractButton, spin boxes, QTimer
}

slot_errors = []
"""PythonQt prints an exception in a slot and goes on. Here it fails the test."""


def unwrap(value):
    return value._object if isinstance(value, Wrapped) else value


def wrap(value):
    return Wrapped(value) if isinstance(value, QtCore.QObject) else value


def positional(function):
    def call(*args, **keywords):
        if keywords:
            raise TypeError("PythonQt takes no keyword arguments")
        return wrap(function(*map(unwrap, args)))

    return call


def _slot(function):
    """Like PythonQt, pass as many arguments as the function names. It can't count those of other callables."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise TypeError(f"PythonQt would pass every argument of the signal to {function!r}")
    code = function.__code__
    count = None if code.co_flags & inspect.CO_VARARGS else code.co_argcount - inspect.ismethod(function)

    def call(*args):
        try:
            function(*map(wrap, args[:count]))
        except BaseException as error:
            slot_errors.append(error)

    return call


class Wrapped:
    """A wrapped C++ object. A stand-in class lists its own in `MEMBERS` and `SIGNALS`; nothing else of it shows."""

    def __init__(self, qobject):
        object.__setattr__(self, "_object", qobject)

    def _property(self, name):
        meta = self._object.metaObject()
        index = -1 if name == "singleShot" else meta.indexOfProperty(name)  # PythonQt gives that name to the function
        return meta.property(index) if index >= 0 else None

    def __getattr__(self, name):
        if name in getattr(self._object, "PROPERTIES", ()):
            return getattr(self._object, name)
        if self._property(name):
            return self._object.property(name)
        if name in QT5_METHODS or name in getattr(self._object, "METHODS", ()):
            return positional(getattr(self._object, name))
        raise AttributeError(f"{type(self._object).__name__} has no attribute named {name!r}")

    def __setattr__(self, name, value):
        if name in getattr(self._object, "PROPERTIES", ()):
            setattr(self._object, name, value)
            return
        found = self._property(name)
        if not found or not found.isWritable():
            raise AttributeError(f"{name!r} does not exist on {type(self._object).__name__}, or is read-only")
        if found.typeName() == "QString" and not isinstance(value, str):
            raise AttributeError(f"{name} is a QString and does not accept {value!r}")
        if not found.write(self._object, unwrap(value)):
            raise AttributeError(f"{name} does not accept {value!r}")

    def connect(self, signature, function):
        """False, and no exception, for a signal that doesn't exist."""
        own = getattr(self._object, "SIGNALS", {})
        if signature in own:
            signal = getattr(self._object, own[signature])
        elif self._object.metaObject().indexOfSignal(signature) >= 0:
            signal = getattr(self._object, signature.partition("(")[0])
        else:
            return False
        slot, count = _slot(function), 0 if signature.endswith("()") else signature.count(",") + 1
        signal.connect((lambda: slot()) if count == 0 else (lambda value: slot(value)))
        return True


def wrapped_class(cls, **constants):
    """What `qt.QLabel` is: a constructor with the class's enumeration values on it."""
    construct = positional(cls)
    construct.__dict__.update(constants)
    return construct
