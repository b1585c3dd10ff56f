package frame

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
)

func TestStreamsStayApartAndUnknownKindsAreSkipped(t *testing.T) {
	var wire, stderr bytes.Buffer
	long := bytes.Repeat([]byte("\x00\xffabc"), MaxPayload)
	w := NewWriter(&wire)
	_, err := w.Stream(Data).Write(long)
	if err := errors.Join(err, w.Send(Stderr, []byte("oops")), w.Send(200, []byte("new")), w.Send(Data, nil), w.Finish(nil)); err != nil {
		t.Fatal(err)
	}
	got, err := io.ReadAll(NewReader(&wire, func(kind Kind, payload []byte) error {
		if kind == Stderr {
			stderr.Write(payload)
		}
		return nil
	}))
	if err != nil || !bytes.Equal(got, long) || stderr.String() != "oops" {
		t.Fatalf("read %d of %d bytes and stderr %q: %v", len(got), len(long), &stderr, err)
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	const whole = "\x01\x00\x00\x00\x02hi\x03\x00\x00\x00\x01\x07"
	for cut := range len(whole) {
		if _, err := io.ReadAll(NewReader(strings.NewReader(whole[:cut]), nil)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("a cut at byte %d gave %v", cut, err)
		}
	}
	if got, err := io.ReadAll(NewReader(strings.NewReader(whole), nil)); err != nil || string(got) != "hi" {
		t.Errorf("the whole stream gave %q, %v", got, err)
	}
}

func TestFailuresAndOversizedFramesAreErrors(t *testing.T) {
	for wire, want := range map[string]string{"\x04\x00\x00\x00\x04full": "full", "\x01\xff\xff\xff\xff": "the limit is 262144"} {
		if _, err := io.ReadAll(NewReader(strings.NewReader(wire), nil)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", wire, err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	for _, seed := range []string{"", "\x01\x00\x00\x00\x02hi\x03\x00\x00\x00\x00", "\x01\xff\xff\xff\xff", "\x05\x00\x00\x00\x01x"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		ended := false
		data, err := io.ReadAll(NewReader(bytes.NewReader(wire), func(kind Kind, payload []byte) error {
			DecodeSize(payload)
			ended = kind == End
			return nil
		}))
		if len(data) > len(wire) || ended != (err == nil) {
			t.Fatalf("%d bytes out of %d, ended %t, error %v", len(data), len(wire), ended, err)
		}
	})
}
