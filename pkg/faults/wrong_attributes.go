package faults

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

var (
	falseSize  = newOption("size", sizeKind, "the size to report")
	falseMode  = newOption("mode", modeKind, "the permissions to report")
	falseUID   = newOption("uid", ownerKind, "the owner to report")
	falseGID   = newOption("gid", ownerKind, "the group to report")
	falseMtime = newOption("mtime", timeKind, "the modification time to report: a date, a UTC time, or seconds since 1970")
)

func init() {
	register(Fault{
		Name:     "wrong-attributes",
		Section:  FileLayer,
		Summary:  "`stat` lies about files, and the kernel checks permissions against the lie. The disk is untouched.",
		Options:  []Option{falseSize.Option, falseMode.Option, falseUID.Option, falseGID.Option, falseMtime.Option, pathOption.Option},
		Symptom:  Symptom{Where: InPod},
		Provoked: ByFileActivity,
		Trials:   []Trial{{Options: "uid=4242 gid=4242"}},
		Heals:    healsForOpenFiles,
		Needs:    Needs{FileLayer: true},
		Check: func(r Rule) error {
			if lies(r) == (FileAttributes{}) {
				return errors.New("it needs something to lie about: size=, mode=, uid=, gid= or mtime=")
			}
			return nil
		},
		File: &FileHooks{
			On: func(Rule) FileChances { return FileChances{Calls: NewFileOpSet(OpStat)} },
			Strike: func(_ context.Context, s LayerFiring, _ FileRequest, effect *FileEffect) {
				effect.Attributes = lies(s.Rule)
			},
		},
	})
}

func lies(r Rule) FileAttributes {
	return FileAttributes{
		Size: ifSet(falseSize, r), Mode: ifSet(falseMode, r), UID: ifSet(falseUID, r), GID: ifSet(falseGID, r), Mtime: ifSet(falseMtime, r),
	}
}

func ifSet[T any](o option[T], r Rule) *T {
	if value, set := o.lookup(r); set {
		return &value
	}
	return nil
}

var modeKind = kind[uint32]{
	placeholder: "OCTAL",
	parse: func(text string) (uint32, error) {
		mode, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(text), "0o"), 8, 12)
		if err != nil {
			return 0, errors.New("not an octal mode such as 0644")
		}
		return uint32(mode), nil
	},
	format: func(mode uint32) string { return fmt.Sprintf("%04o", mode) },
}

var ownerKind = kind[uint32]{
	placeholder: "N",
	parse: func(text string) (uint32, error) {
		id, err := strconv.ParseUint(text, 10, 32)
		if err != nil || id == math.MaxUint32 {
			return 0, errors.New("not a numeric ID such as 1000")
		}
		return uint32(id), nil
	},
	format: func(id uint32) string { return strconv.FormatUint(uint64(id), 10) },
}

var timeKind = kind[time.Time]{
	placeholder: "TIME",
	parse: func(text string) (time.Time, error) {
		const lastSecond = 253402300799 // of the year 9999
		seconds, err := strconv.ParseInt(strings.TrimPrefix(text, "@"), 10, 64)
		t := time.Unix(seconds, 0)
		for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
			if err != nil {
				t, err = time.Parse(layout, strings.ToUpper(text))
			}
		}
		if err != nil || t.Unix() < 0 || t.Unix() > lastSecond {
			return t, errors.New("not a time from 1970 on, such as 2030-01-31 or 2030-01-31T12:00:00Z")
		}
		return t.UTC(), nil
	},
	format: func(t time.Time) string { return t.Format(time.RFC3339Nano) },
}
