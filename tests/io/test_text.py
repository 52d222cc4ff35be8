import re
from compression import bz2, gzip, lzma, zstd

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stlkit import StlkitError
from stlkit.io import read_log
from stlkit.io.decoding.decoder import TableDecoder
from stlkit.io.formats.csv import reader as csv_reader
from stlkit.io.formats.csv.dialect import detect_delimiter
from stlkit.io.options import ReadOptions
from stlkit.io.text import TextSource
from tests.io.samples import get_samples, get_values

CLEAN_CSV = "time,x,y\n0.0,1.5,10\n0.5,-2.25,20\n1.0,1234.5,30\n"
EXPECTED = {"x": [(0, 1.5), (0.5, -2.25), (1, 1234.5)], "y": [(0, 10), (0.5, 20), (1, 30)]}
DECIMAL_COMMA_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
LONG_CSV = "time,x,y\n" + "".join(f"{row / 2},{row},{row % 7}\n" for row in range(6000))

CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "aligned with spaces": CLEAN_CSV.replace(",", "   "),
    "decimal commas": DECIMAL_COMMA_CSV,
    "decimal commas and tabs": DECIMAL_COMMA_CSV.replace(";", "\t"),
    "quoted decimal commas": 'time,x,y\n"0,0","1,5",10\n"0,5","-2,25",20\n"1,0","1234,5",30\n',
    "thousands after points": DECIMAL_COMMA_CSV.replace("1234", "1.234"),
    "thousands after commas": CLEAN_CSV.replace("1234.5", '"1,234.5"'),
    "thousands after spaces": DECIMAL_COMMA_CSV.replace("1234", "1\u202f234"),
    "Unicode minus": CLEAN_CSV.replace("-", "−"),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 2),
    "no last line end": CLEAN_CSV[:-1],
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "UTF-16": CLEAN_CSV.encode("utf-16"),
    **{codec.__name__: codec.compress(CLEAN_CSV.encode()) for codec in (gzip, bz2, lzma, zstd)},
    "padding": CLEAN_CSV.replace(",", " , ").replace("time", " time"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN_CSV),
    "quoted after a space": re.sub(r",([^,\n]+)", r', "\1"', CLEAN_CSV),
    "a title": "Test drive\n\n" + CLEAN_CSV,
    "a title as wide as the table": "Driver,Car,Track\nRate,2,Hz\n" + CLEAN_CSV,
    "a dated title with separators": "2024-03-01,,\nRecorded by the rig, bay 2, night shift, ok\n,,\n" + CLEAN_CSV,
    "a title with another separator": "Bench 4, run 2\n" + DECIMAL_COMMA_CSV,
    "a separator line": "sep=;\n" + DECIMAL_COMMA_CSV,
    "comments": "# rig 4\n" + CLEAN_CSV.replace("\n0.5", "\n#0.2,9,9\n0.5") + "# end\n",
    "a commented header": "# " + CLEAN_CSV,
    "a row of units": CLEAN_CSV.replace("y\n", "y\ns,m/s,bar\n"),
    "a row of descriptions": CLEAN_CSV.replace("y\n", "y\ns,counts,raw flag\n"),
    "rows of units and processing": '"TOA5","CR1000","123","Std"\n'
    + CLEAN_CSV.replace("y\n", "y\ns,Volts,RN\n,Min,Avg\n"),
    "a header from savetxt": "# made by rig\n# time x y\n" + CLEAN_CSV.partition("\n")[2].replace(",", " "),
    "a header from savetxt over commas": CLEAN_CSV.replace("time,x,y", "# time x y"),
    "a title about time": "Start time,10:00:00,\n" + CLEAN_CSV.replace("time", "seconds"),
    "NUL bytes at the end": CLEAN_CSV + "\0" * 600,
    "a unit in each cell": re.sub(r"(,.*)(,.*\d)\n", r"\1 V\2%\n", CLEAN_CSV),
    "hexadecimal": CLEAN_CSV.replace(",10", ",0x0A").replace(",20", ",0X14").replace(",30", ",0x1e"),
    "blank lines": CLEAN_CSV.replace("\n", "\n\n"),
    "rows of separators": CLEAN_CSV.replace("\n0.5", "\n,,\n0.5") + ",,\n,,\n",
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators on the rows only": CLEAN_CSV.replace("0\n", "0,,\n"),
    "stray separators of two kinds": DECIMAL_COMMA_CSV.replace("\n", ";;,,\n", 2) + ";;;;,,\n",
    "repeated header": CLEAN_CSV.replace("\n1.0", "\ntime,x,y\n1.0"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_log(write_file, variant):
    assert get_samples(read_log(write_file(CSV_VARIANTS[variant]))) == EXPECTED
    assert get_samples(read_log("log.csv", ["x"])) == {"x": EXPECTED["x"]}


@pytest.mark.parametrize("marker", ["nan", "NaN", "NA", "n/a", "-", "null", "#N/A", "None"])
def test_marker_is_missing_value_and_empty_cell_is_absent_sample(write_file, marker):
    log = read_log(write_file(f"time,x,y\n0,{marker},1\n1,2,1\n2,,1\n3,{marker},1\n"))
    assert get_samples(log)["x"] == [(0, None), (1, 2), (3, None)]


def test_custom_missing_marker_matches_by_value(write_file):
    log = read_log(write_file("t;x\n0;1,5\n1;-200\n2;-200,0\n3;ERR\n"), missing=[-200, "err"])
    assert get_values(log, "x") == [1.5, None, None, None]


@pytest.mark.parametrize("first", ["0,ERR,ERR", "1,ERR,ERR", "2024-03-01,ERR,ERR"])
def test_first_row_with_time_and_text_cells_is_data(write_file, first):
    later = "2024-03-02,1,1\n2024-03-03,1,1\n" if "-" in first else "2,1,1\n3,1,1\n"
    assert get_values(read_log(write_file(f"time,x,y\n{first}\n{later}"), missing="ERR"), "x") == [None, 1, 1]


def test_unit_suffix_is_stripped_only_if_uniform(write_file):
    log = read_log(write_file("t;a;b;c;d\n0;12,5 V;1 V;1st;0x1\n1;NA;900 mV;21st;0xFF\n"), missing="0xff")
    assert [get_values(log, name) for name in "abcd"] == [[12.5, None], ["1 V", "900 mV"], ["1st", "21st"], [1, None]]
    assert get_values(read_log("log.csv", text="d"), "d") == ["0x1", "0xFF"]
    assert read_log(write_file("time,x\n0.5 ms,1\n1.5 ms,1\n")).end == 0.001
    with pytest.raises(StlkitError, match="which is not a time"):
        read_log(write_file("time,x\n0.5 ms,1\n1.5 s,1\n"))


def test_row_truncated_by_nul_bytes_is_rejected(write_file):
    write_file("t,x\n0,10\n1,20\n2,3\0\0\0")
    with pytest.raises(StlkitError, match=r"line 4: .*power loss.*\n.*--short-rows skip"):
        read_log("log.csv")
    assert get_values(read_log("log.csv", short_rows="skip"), "x") == [10, 20]
    with pytest.raises(StlkitError, match="line 3: the row has NUL bytes"):
        read_log(write_file("t,x\n0,10\n\0\0\0\n1,20\n"))


def test_signal_kinds_are_inferred(write_file):
    log = read_log(write_file('t,open,mode,gear\n0,TRUE,None,1\n1,false,"a, ""b""",N\n2,NA,-,02\n'), text="gear")
    assert [series.kind for series in log.signals.values()] == ["boolean", "text", "text"]
    assert get_values(log, "open") == [1, 0, None]
    assert get_values(log, "mode") == ["None", 'a, "b"', None]
    assert get_values(log, "gear") == ["1", "N", "02"]


def test_decomposed_accents_equal_composed_ones(write_file):
    log = read_log(write_file("t,Gera\u0308t\n0,Sto\u0308rung\n1,Störung\n"), ["Gerät"])
    assert log.signals["Gerät"].categories == ("Störung",)
    assert get_values(read_log(write_file("t,name,value\n0,O\u0308l,1\n1,Öl,2\n")), "Öl") == [1, 2]


def test_only_requested_columns_are_decoded(write_file):
    log = read_log(write_file("t,x,broken\n0,1,2\n1,2,3\n2,3,oops\n"), ["x", "absent"])
    assert list(log.signals) == ["x"]
    assert log.signal_names == ("x", "broken")


def test_signals_in_the_same_rows_share_time_axis(write_file):
    a, b, c = read_log(write_file("t,a,b,c\n0,1,1,\n1,,,2\n2,3,3,\n")).signals.values()
    assert a.time is b.time
    assert c.time.tolist() == [1]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("3000,12..5,1\n", 'line 6002: `x` is numeric, but has the value "12..5"'),
        ("3000,1_000,1\n", "line 6002: `x` is numeric"),
        ('3000,"1,234",1\n', "line 6002: `x` has 1,234, where the comma"),
        ("3000,1", "line 6002: the row has only 2 of 3 cells"),
        ("3000,1\n3001,1,2,3\n", "line 6002: the row has only 2 of 3 cells"),
        ("3000,1,5,2\n", "line 6002: the row has 4 cells"),
        ('3000,"1,2\n3001,1,2\n', "line 6002: malformed quoted cell"),
        ("\n\n,5,1\n", "line 6004: the row has no time"),
        ("Total,5,1\n", 'line 6002: `time` has "Total"'),
        ("2,5,1\n", "line 6002: `time` decreases from 2999.5 s to 2 s"),
    ],
)
@pytest.mark.parametrize("signals", [None, ["x"]])
def test_error_after_sample_reports_line_number(write_file, last, message, signals):
    with pytest.raises(StlkitError, match=re.escape(message)):
        read_log(write_file(LONG_CSV + last), signals)


def test_number_format_change_after_sample_preserves_values(write_file):
    log = read_log(write_file(LONG_CSV + '3000,0.75,1\n3001,NA,1\n3002,"2,5",1\n3003," 7 ","8"\n'))
    assert get_values(log, "x")[-5:] == [5999, 0.75, None, 2.5, 7]


@pytest.mark.parametrize("irregular_rows", ["3000,,1\n", '3000,NA,"2\n"\n# note\n,,\n3001,1,1\n'])
def test_chunked_reading_matches_unchunked(write_file, monkeypatch, irregular_rows):
    combined = get_samples(read_log(write_file("Title\n" + LONG_CSV + irregular_rows)))
    monkeypatch.setattr(csv_reader, "CHUNK_BYTES", 5000)
    assert get_samples(read_log("log.csv")) == combined
    with pytest.raises(StlkitError, match=f"line {6003 + irregular_rows.count(chr(10))}: the row has only 2"):
        read_log(write_file("Title\n" + LONG_CSV + irregular_rows + "4000,1"))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_invalid_cell_after_empty_cells_reports_line_number(write_file, monkeypatch, end):
    monkeypatch.setattr(csv_reader, "CHUNK_BYTES", 5000)
    text = LONG_CSV.replace(",0\n", ",\n").replace(",3\n", ",NA\n") + "3000,1,oops\n4000,1,1\n"
    with pytest.raises(StlkitError, match=r'line 6002: `y` is numeric, but has the value "oops"'):
        read_log(write_file(text.replace("\n", end)))


def test_point_among_decimal_commas_is_thousands_separator(write_file):
    text = LONG_CSV.replace(",", ";").replace(".", ",")
    assert get_values(read_log(write_file(text + "3000;1.234;1\n")), "x")[-1] == 1234


def test_stray_quotes_do_not_merge_rows(write_file):
    log = read_log(write_file('t,x,size,y\n0,1,5",1\n1,2,6",1\n2,3,7,1\n'), ["x"])
    assert get_values(log, "x") == [1, 2, 3]


def test_short_rows_can_be_skipped_or_padded(write_file):
    write_file("t,x,y\n0,1,2\n1,3,4\n2,5")
    assert get_values(read_log("log.csv", short_rows="skip"), "x") == [1, 3]
    assert get_values(read_log("log.csv", short_rows="pad"), "x") == [1, 3, 5]


def test_short_header_requires_columns_option(write_file):
    with pytest.raises(StlkitError, match=r"line 2: .* only 2 names\.\n.*--columns column1,x,y"):
        read_log(write_file("x,y\n0,1,2\n1,3,4\n"))
    assert get_samples(read_log("log.csv", columns="time,x,y"))["y"] == [(0, 2), (1, 4)]


def test_ambiguous_comma_is_resolved_by_other_cells_or_option(write_file):
    assert get_values(read_log(write_file("t;x\n0;1,234\n1;0,125\n")), "x") == [1.234, 0.125]
    with pytest.raises(StlkitError, match="--decimal"):
        read_log(write_file("t;x\n0;1,234\n1;2,500\n"))
    assert get_values(read_log("log.csv", decimal=","), "x") == [1.234, 2.5]
    assert get_values(read_log("log.csv", decimal="."), "x") == [1234, 2500]


def test_duplicate_column_names_are_numbered(write_file):
    write_file("time,x,X,x\n0,1,2,3\n")
    assert get_samples(read_log("log.csv")) == {"x#1": [(0, 1)], "X": [(0, 2)], "x#2": [(0, 3)]}
    with pytest.raises(StlkitError, match="more than one column named `x`"):
        read_log("log.csv", ["x"])


def test_special_characters_in_names_and_paths_are_literal(write_file):
    name = '^q[0]\'); DROP "x" *$'
    path = write_file('time;"{}";Скорость [км/ч]\n0;1;2,5\n'.format(name.replace('"', '""')), "it's [1]*.csv")
    write_file("time,other\n0,9\n", "it's 1x.csv")
    assert get_samples(read_log(path)) == {name: [(0, 1)], "Скорость [км/ч]": [(0, 2.5)]}


def test_header_is_detected_or_specified(write_file):
    assert get_values(read_log(write_file("0,5\n1,6\n")), "column2") == [5, 6]
    assert get_values(read_log(write_file("1,2\n7,8\n"), header=1), "2") == [8]


def test_non_unicode_text_requires_encoding_option(write_file):
    write_file("time,°C\n0,1\n".encode("cp1252"))
    with pytest.raises(StlkitError, match="--encoding cp1252"):
        read_log("log.csv")
    assert get_values(read_log("log.csv", encoding="cp1252"), "°C") == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,x\n", "no rows"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (gzip.compress(LONG_CSV.encode())[:-900], "Cannot read"),
    ],
    ids=["empty", "header", "binary", "truncated gzip"],
)
def test_file_without_readable_rows_is_rejected(write_file, content, message):
    with pytest.raises(StlkitError, match=message):
        read_log(write_file(content))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tim": "t"}, "Did you mean `time`"),
        ({"time": "tme"}, "Did you mean `time`"),
        ({"time_unit": "weeks"}, "cannot be"),
        ({"separator": ",,"}, "one character"),
        ({"encoding": "hex"}, "no text encoding"),
    ],
)
def test_invalid_options_are_rejected(write_file, options, message):
    with pytest.raises(StlkitError, match=message):
        read_log(write_file(CLEAN_CSV), **options)


def read_outcome(content, signals, use_fast_path):
    try:
        table = csv_reader.CsvTable(TextSource(content, "log", None), ReadOptions())
        table.use_fast_path &= use_fast_path
        rows = TableDecoder(table, signals, ReadOptions(), "checking").decode_table(table)
        return rows and get_samples(rows.to_log("log"))
    except StlkitError as error:
        return str(error)


CELLS = st.sampled_from(["1", "2.5", "", "", " ", "nan", "NA", "on", '"3"', '"a,b"', '5"', '"', "#", "1e3", " 4 "])
CELLS |= st.sampled_from(['""', '"a\nb"', '"a""b"', '"1"2', "1\r", ";", "time"])


@given(
    st.lists(
        st.lists(CELLS, min_size=2, max_size=4) | st.sampled_from(["", ",,,", ",", " ", " ,,,", "#,1,2,3"]), max_size=5
    ),
    st.sampled_from([None, ["a"], ["b"], []]),
    st.booleans(),
    st.sampled_from(["\n", "\r\n"]),
)
def test_fast_path_matches_row_by_row_parser(rows, signals, is_after_head, line_end):
    lines = ["time,a,b,c", *(f"{time},1,2,{'3' * 1600}" for time in range(-22 if is_after_head else -3, 0))]
    lines += [row if isinstance(row, str) else ",".join([str(time), *row]) for time, row in enumerate(rows)]
    content = line_end.join(lines).encode()
    assert read_outcome(content, signals, True) == read_outcome(content, signals, False)


def test_lone_quote_in_numeric_column_does_not_panic(write_file, capfd):
    with pytest.raises(StlkitError, match="line 6002: malformed quoted cell"):
        read_log(write_file(LONG_CSV + '3000,",1\n'))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize("preceding_rows", [3, 6000])
@pytest.mark.parametrize(
    ("last_row", "message"), [('9000,"a,b",1', "only 3 of 4 cells"), ('9000,"a,1,2', "malformed quoted cell")]
)
def test_quotes_in_unread_column_do_not_hide_truncated_row(write_file, encode, preceding_rows, last_row, message):
    rows = "".join(f"{row},ok,1,2\n" for row in range(preceding_rows))
    write_file(encode(f"time,note,x,y\n{rows}{last_row}".encode()))
    with pytest.raises(StlkitError, match=f"line {preceding_rows + 2}: .*{message}"):
        read_log("log.csv", ["x"])


@pytest.mark.parametrize(
    ("lines", "delimiter"),
    [
        (["t;note", "0;a,b,c", "1;a,b,c"], ";"),
        (["0;a,b,c", "1;a,b", "2;a,b,c,d"], ";"),
        (["0,x,a|b", "1,x,a|b"], ","),
        (['0\t"a,b,c"', '1\t"a,b,c"'], "\t"),
    ],
)
def test_delimiter_with_most_consistent_column_count_is_chosen(lines, delimiter):
    assert detect_delimiter(lines, lines) == delimiter


@pytest.mark.parametrize(
    "text", ["Time,RPM\n0,5\n1,6\n", "time,name,value\n0,Rpm,5\n1,Rpm,6\n", "time,RPM,time,speed\n0,5,0,1\n1,6,2,1\n"]
)
def test_signal_lookup_is_case_insensitive(write_file, text):
    log = read_log(write_file(text), ["rpm"])
    assert log.signals["rpm"].values.tolist() == [5, 6]
    assert "RPM" not in log.signal_names


@pytest.mark.parametrize(
    ("header", "requested", "found"),
    [
        ("time,RPM,Rpm", ["rpm"], []),
        ("time,RPM,b", ["rpm", "RPM"], ["RPM"]),
        ("time,V,b", ["v"], []),
        ("TIME,V,B", ["v"], ["v"]),
        ("Time,a,b", ["time"], []),
    ],
)
def test_signal_lookup_is_case_sensitive_if_ambiguous(write_file, header, requested, found):
    assert list(read_log(write_file(f"{header}\n0,1,2\n1,1,2\n"), requested).signals) == found
