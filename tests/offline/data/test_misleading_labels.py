"""Rows that are not events, and tables that hide their events."""

import pytest

from offline.bits.clips import open_clips
from offline.data.absence import with_denials
from offline.data.dataset import Annotation
from offline.data.opening import open_dataset
from offline.data.options import DataOptions
from streamsed import StreamsedError

OWL = (Annotation(1, 2.5, "owl"),)
REGION = '{""start"": 1, ""end"": 2.5, ""channel"": 0, ""labels"": [""owl""]}'
SKIP = DataOptions(skip_missing=True)


def events(folder, options=None):
    return [recording.annotations for recording in open_dataset(folder, options).recordings]


@pytest.mark.parametrize(
    "table",
    [
        "start,end,label,present\n0,1,owl,NOT_PRESENT\n1,2.5,owl,PRESENT\n1,2,dog,NOT_PRESENT",
        "start,end,label,Presence\n1,2.5,owl,1.0\n3,4,dog,0",
        "start,end,label,correct?\n1,2.5,owl,TRUE\n3,4,dog,no",
        "start,end,label,absent\n1,2.5,owl,\n3,4,dog,x",
        "start,end,label,review\n1,2.5,owl,fine\n3,4,dog,False positive",
        "start,end,label,Species present?\n1,2.5,owl,Y\n3,4,dog,N",
        "start,end,label,Presence/Absence\n1,2.5,owl,1\n3,4,dog,0",
        "start,end,label,detected\n1,2.5,owl,2024-05-01\n3,4,dog,no",
        "start,end,label,is_positive\n1,2.5,owl,True\n3,4,dog,False",
        "start,end,label,label_type\n1,2.5,owl,positive\n3,4,dog,negative",
        "start,end,label,occurrenceStatus\n1,2.5,owl,present\n3,4,dog,absent",
        "start,end,label,present,wind\n1,2.5,owl,yes,absent",
        "start,end,label,rain_present,mood,validation\n1,2.5,owl,0,negative,0",
        "start,end,label\n1,2.5,owl\n3,4,NEG",
        "start,end,label,verified\n1,2.5,owl,0",
        "start,end,label\n0,1,None\n1,2.5,owl\n3,4,no event\n4,5,(silence)\n5,6,no_owl",
        "start,end,label\n1,2.5,owl\nNaN,NaN,NaN\n-1,-1,nocall\n0,0,",
        "start,end,label\n1,2.5,owl\n3,,dog\n4,4,\n5,NA,dog",
        "1\t2.5\towl\n3\t3\t\n",
        "TIME,VALUE,DURATION,LABEL\n1.000000000,7,1.500000000,owl",
        f'audio,lead_time,sure,label\n/data/upload/1/0a1b2c3d-a.wav,3.5,0.5,"[{REGION}]"',
        f'audio,label\nhttp://localhost:8080/data/local-files/?d=a%2Ewav,"[{REGION}]"',
        "start,end,labels\n1,2.5,['owl']\n,,[]",
    ],
)
def test_only_the_owl_is_an_event(make, table):
    dataset = open_dataset(make("a.wav", texts={"table.csv": table}))
    assert (dataset.labels, dataset.recordings[0].annotations) == (("owl",), OWL)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("FRAME,VALUE,DURATION,LABEL\n8000,1,12000,owl", "times count samples"),
        ("start,end,label,wind\n1,2,owl,Absent", "line 2: 'wind' is 'Absent'; name that column"),
        ("TIME,LABEL\n1.5,owl", "only point labels"),
        ('audio,label\na.wav,"[{""x"": 1}]"', "line 2: .* is neither a list of labels"),
        ('audio,label\na.wav,"[{""start"": NaN, ""end"": 1}]"', "is neither a list of labels"),
        ("start,end,label\n1,2,0\n2,3,1", "lines such as '0,background'"),
    ],
)
def test_what_cannot_be_read_has_its_cause_named(make, table, message):
    with pytest.raises(StreamsedError, match=message):
        events(make("a.wav", texts={"table.csv": table}))


@pytest.mark.parametrize("row", ["3,4,,yes", "3,4,?,yes", "3,4,dog,UNCERTAIN", "3,4,dog,"])
def test_an_unclear_row_can_be_left_out_and_makes_no_negative(make, caplog, row):
    table = f"file,start,end,label,present\na.wav,1,2.5,owl,yes\na.wav,{row}\nb.wav,{row}"
    folder = make("a.wav", "b.wav", texts={"table.csv": table})
    with pytest.raises(StreamsedError, match=r"line 3: .*--skip-missing .*\(2 here\)"):
        events(folder)
    assert events(folder, SKIP) == [OWL]
    assert "no clear label: 2 rows" in caplog.text and "skipped 1 of 2" in caplog.text


def test_folders_of_no_sound_are_negatives_except_to_a_classifier(make):
    folder = make("speech/a.wav", "non-speech/a.wav", "silence/a.wav", "not_dog/a.wav")
    dataset = open_dataset(folder)
    assert (dataset.labels, dataset.denied) == (("not_dog", "speech"), ("speech",))
    assert with_denials(dataset, ["Dog"]).denied == ("Dog", "speech")
    assert open_clips(folder).labels == ("non-speech", "not_dog", "silence", "speech")


@pytest.mark.parametrize("folder", ["dog", "background"])
def test_a_saved_clip_that_was_moved_denies_its_label(make, folder):
    stem = "20260101T120000Z_mic_abcdef"
    data = make(f"background/{stem}.wav", "owl/a.wav", texts={f"{folder}/{stem}.txt": "3\t4\tdog"})
    assert open_dataset(data).recordings[0].denied == (Annotation(3, 4, "dog"),)
