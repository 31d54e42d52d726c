"""What a control shows is what a job gets, whatever Slicer's widgets do by themselves."""

import numpy as np
import pytest
import slicer

from planmaps_slicer.scene.tables import add_table


def volume(name):
    return slicer.util.addVolumeFromArray(np.zeros((2, 3, 4), np.int16), name=name)


@pytest.mark.parametrize("name", ["plan.dcm", "PLAN.DCM", "RP.1.2.840"])
def test_a_file_counts_whatever_its_extension_and_can_be_taken_back(pct, tmp_path, name):
    pct.unfold("clinic", "range")
    pct.set({"range.plan": tmp_path / name})
    assert pct.panel["range.plan"] == str(tmp_path / name)
    pct.set({"range.plan": ""})
    assert pct.panel["range.plan"] == ""
    assert pct["range.gantry"].visible


def test_a_folder_can_be_taken_back(pct, tmp_path):
    pct.set({"library": tmp_path})
    pct.set({"library": ""})
    assert pct["library.about"].text.startswith("Without a library")


def test_edited_classes_outlast_the_deletion_of_another_volume_and_picking_the_same_mr(pct, host):
    other, mr = volume("other"), volume("head")
    classes = host.scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    pct.set({"make.mr": mr, "make.classes": classes})
    host.scene.RemoveNode(other)
    pct.set({"make.mr": mr})
    assert pct.panel["make.classes"] is classes


def test_selectors_and_tables_show_the_choices_of_a_loaded_scene(dect, host, tmp_path):
    dect.unfold("calibrate")
    dect.set({"apply.low": volume("first"), "calibrate.materials": add_table("Materials", [{"name": "water"}])})
    assert host.scene.WriteToMRB(str(tmp_path / "scene.mrb"))
    host.scene.Clear(0)
    assert host.scene.ReadFromMRB(str(tmp_path / "scene.mrb"))
    assert dect.panel["apply.low"].GetName() == dect["apply.low"].currentNode().GetName() == "first"
    assert dect["calibrate.materials.view"].mrmlTableNode().GetName() == "Materials"


@pytest.mark.parametrize("state", ["ImportState", "BatchProcessState"])
def test_choices_and_tables_outlast_the_loading_of_more_data(dect, host, state):
    low, table = volume("first"), add_table("Materials", [{"name": "water"}])
    dect.unfold("calibrate")
    dect.set({"apply.low": low, "calibrate.materials": table})
    host.scene.StartState(getattr(host.scene, state))
    volume("second")
    host.scene.EndState(getattr(host.scene, state))
    assert dect.panel["apply.low"] is dect["apply.low"].currentNode() is low
    assert dect["calibrate.materials.view"].mrmlTableNode() is table


def test_the_panel_that_reload_leaves_behind_makes_no_choices(dect, host):
    first, _ = volume("first"), volume("second")
    old = host.open_widget(host.modules["DECTStoppingPower"])
    dect.set({"apply.low": first})
    old.cleanup()
    host.scene.RemoveNode(first)
    chosen = dect.panel["apply.low"]
    host.close_widget(old)
    assert chosen is None
