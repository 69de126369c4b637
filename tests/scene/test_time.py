import pytest
import toy
from rasters import infer, table, write

SAVED = {"TIFFTAG_DATETIME": "2024:01:01 00:00:00"}
S2 = "S2A_MSIL1C_20180629T000241_N0206_R030_T56JMM_20200101T012042"


@pytest.mark.parametrize(
    ("name", "tags", "time"),
    [
        ("a.tif", SAVED, None),
        ("export_20240101T101010.tif", {}, None),
        ("a.tif", {"sensing_time": "2023-06-01T10:20:30.024Z", **SAVED}, "2023-06-01T10:20:30Z"),
        ("a.tif", {"ACQUISITION_TIME": "2023-06-01T01:20:30+09:30"}, "2023-05-31T15:50:30Z"),
        ("a.tif", {"ACQUISITION_TIME": "2023:06:01 22:20-0330"}, "2023-06-02T01:50:00Z"),
        ("a.tif", {"ACQUISITION_TIME": "0000:00:00 00:00:00"}, None),
        (f"{S2}.tif", {"SENSING_TIME": "2018-06-29T00:14:00Z"}, "2018-06-29T00:14:00Z"),
        (f"subset_0_of_{S2}.tif", SAVED, "2018-06-29T00:02:41Z"),
        ("T56JMM_20180629T000241_B08.tif", {}, "2018-06-29T00:02:41Z"),
        ("S2B_32TMN_20230601_0_L2A/B08.tif", {}, "2023-06-01"),
        ("LC08_L2SP_008059_20191201_20200825_02_T1_SR_B5.TIF", SAVED, "2019-12-01"),
        ("20230601_102030_45_24a5_3B_AnalyticMS.tif", {}, "2023-06-01T10:20:30Z"),
    ],
)
def test_the_time_of_taking_and_never_of_saving(detector, tmp_path, name, tags, time):
    path = write(tmp_path / name, toy.scene(), edit=lambda file: file.update_tags(**tags))
    assert (detector.detect(path).record["scene"]["acquired"] or {}).get("time") == time


def test_a_given_time_stands_above_the_scenes_own(toy_engine, tmp_path, capfd):
    path = write(tmp_path / f"{S2}.tif", toy.scene())
    for given, time in (
        ([], "2018-06-29T00:02:41Z"),
        (["--time", "2020-02-03 04:05+02"], "2020-02-03T02:05:00Z"),
    ):
        assert infer(toy_engine, path, "-o", tmp_path / "out", *given) == 0
        assert {row["time"] for row in table(tmp_path / f"out/{S2}.csv")} == {time}
    assert infer(toy_engine, path, "-o", tmp_path / "out", "--time", "01/02/2020") == 1
    assert "time 01/02/2020: must be" in capfd.readouterr().err
