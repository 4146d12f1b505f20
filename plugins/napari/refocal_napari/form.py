"""The form: a row for each field, in sections that fold."""

from collections.abc import Mapping, Sequence

from qtpy.QtCore import QEvent, QObject, Qt, Signal
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QGridLayout,
    QLabel,
    QLineEdit,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from refocal_napari.fields import NEEDED, OTHERS, SECTIONS, STATED, Field

# These read on napari's dark theme and on its light one.
MISTAKE_STYLE, WARNING_STYLE = "color: #f0524f;", "color: #d18a16;"
NOTE_STYLE = "color: #8f98a3; font-size: 8pt;"
LABEL_WIDTH = 125


def plain_label(style: str = "") -> QLabel:
    """A label that wraps, and takes no file's name for markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    label.setStyleSheet(style)
    return label


def show_text(label: QLabel, text: str) -> None:
    label.setText(text)
    label.setVisible(bool(text))


class Row(QWidget):
    """A field's label and editor, with its source or its mistake below."""

    edited = Signal()

    def __init__(self, field: Field) -> None:
        super().__init__()
        self.field = field
        self.editor, self.note = QLineEdit(), plain_label(NOTE_STYLE)
        self.mistake = plain_label(MISTAKE_STYLE)
        label, grid = plain_label(), QGridLayout(self)
        label.setText(field.label)
        label.setFixedWidth(LABEL_WIDTH)
        grid.setContentsMargins(0, 0, 0, 2)
        grid.setVerticalSpacing(1)
        grid.addWidget(label, 0, 0)
        grid.addWidget(self._with_choices() if field.choices else self.editor, 0, 1)
        grid.setColumnMinimumWidth(0, LABEL_WIDTH)
        grid.setColumnStretch(1, 1)
        if field.is_path:
            browse = QToolButton()
            browse.setText("…")
            browse.clicked.connect(self._browse)
            grid.addWidget(browse, 0, 2)
        grid.addWidget(self.note, 1, 0, 1, 3)
        grid.addWidget(self.mistake, 2, 0, 1, 3)
        self.setObjectName(field.key)
        self.setToolTip(f"{field.key}\n{field.description}")
        self.editor.setPlaceholderText(field.default)
        self.editor.setText(field.stated)
        self.editor.textChanged.connect(self.edited)
        self.editor.editingFinished.connect(self._refill)

    @property
    def typed(self) -> str:
        """The text, unless it is still the file's."""
        text = self.editor.text().strip()
        return "" if text == self.field.stated else text

    def explain(self, mistake: str) -> None:
        field, note = self.field, ""
        if field.stated and self.typed:
            note = f"Yours, against {field.stated} from {field.source}."
        elif field.stated:
            note = f"From {field.source}."
        elif self.typed:
            note = "" if field.is_required else "Yours."
        elif field.is_required:
            about = "" if field.key.endswith(".name") else field.description
            note = f"{field.source} {about}".strip()
        show_text(self.note, "" if mistake else note)
        show_text(self.mistake, mistake)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        """Scrolling through the form changes no value."""
        if event is None or event.type() != QEvent.Type.Wheel:
            return False
        event.ignore()
        return True

    def _with_choices(self) -> QComboBox:
        box = QComboBox()
        box.setLineEdit(self.editor)
        box.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        box.addItems(self.field.choices)
        box.setCurrentIndex(-1)
        box.installEventFilter(self)
        return box

    def _refill(self) -> None:
        if not self.editor.text().strip():
            self.editor.setText(self.field.stated)

    def _browse(self) -> None:
        is_output = self.field.key == "output"
        ask = QFileDialog.getSaveFileName if is_output else QFileDialog.getOpenFileName
        if path := ask(self, self.field.label)[0]:
            self.editor.setText(path)


class Section(QWidget):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.title, self.header, body = title, QToolButton(), QWidget()
        self.rows = QVBoxLayout(body)
        self.rows.setContentsMargins(4, 2, 0, 4)
        self.header.setCheckable(True)
        self.header.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextOnly)
        self.header.setStyleSheet("background: transparent; font-weight: bold;")
        self.header.toggled.connect(body.setVisible)
        self.header.toggled.connect(self.retitle)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addWidget(self.header)
        layout.addWidget(body)
        body.hide()
        self.header.setChecked(title == NEEDED)

    def retitle(self) -> None:
        """The title counts what was typed, so that nothing folded away comes as a surprise."""
        rows = [self.rows.itemAt(index).widget() for index in range(self.rows.count())]  # type: ignore[union-attr]
        count = sum(isinstance(row, Row) and bool(row.typed) for row in rows)
        changed = f" ({count} changed)" if count and self.title != NEEDED else ""
        self.header.setText(f"{'▾' if self.header.isChecked() else '▸'} {self.title}{changed}")
        self.setVisible(bool(rows))


class Form(QWidget):
    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[str, Row] = {}
        self.texts: dict[str, str] = {}
        """All that was typed, even for a component that is no longer chosen."""
        titles = NEEDED, STATED, *SECTIONS.values(), OTHERS
        self.sections = {title: Section(title) for title in titles}
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        for section in self.sections.values():
            layout.addWidget(section)
            section.hide()

    @property
    def typed(self) -> dict[str, str]:
        """The text of each row that was typed in, or that a recipe gave."""
        return {key: self.texts[key] for key in self.rows if key in self.texts}

    @property
    def fields(self) -> list[Field]:
        return [row.field for row in self.rows.values()]

    def fill(self, texts: Mapping[str, str]) -> None:
        """Starts again from these texts."""
        for key, row in self.rows.items():
            row.editor.setText(texts.get(key, row.field.stated))
            row.editor.setCursorPosition(0)
        self.texts = dict(texts)

    def show_fields(self, fields: Sequence[Field], extra_keys: Sequence[str] = ()) -> None:
        """Keeps the rows that have not changed, so that the one being typed in keeps the cursor.

        `extra_keys` get rows too: a recipe may have keys that the form does not offer.
        """
        wanted = {field.key: field for field in fields}
        wanted |= {key: Field(key, key) for key in extra_keys if key not in wanted}
        for key, row in list(self.rows.items()):
            if row.field != wanted.get(key):
                self.rows.pop(key).setParent(None)
                row.deleteLater()
        counts = dict.fromkeys(self.sections, 0)
        for key, field in wanted.items():
            if key not in self.rows:
                self.rows[key] = self._row(field)
                self.sections[field.section].rows.insertWidget(
                    counts[field.section], self.rows[key]
                )
            counts[field.section] += 1
        self.rows = {key: self.rows[key] for key in wanted}

    def explain(self, mistakes: Mapping[str, str]) -> None:
        """Shows each row's source or mistake, and unfolds the sections that have a mistake."""
        for key, row in self.rows.items():
            row.explain(mistakes.get(key, ""))
            if key in mistakes:
                self.sections[row.field.section].header.setChecked(True)
        for section in self.sections.values():
            section.retitle()

    def _row(self, field: Field) -> Row:
        row = Row(field)
        if field.key in self.texts:
            row.editor.setText(self.texts[field.key])
        row.editor.setCursorPosition(0)

        def remember() -> None:
            self.texts.pop(field.key, None)
            self.texts |= {field.key: row.typed} if row.typed else {}
            self.edited.emit()

        row.edited.connect(remember)
        return row
