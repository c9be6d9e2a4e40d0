package faults

import (
	"fmt"
	"strings"
	"testing"
)

func numberedRules(from, to int) string {
	var text strings.Builder
	for id := from; id < to; id++ {
		fmt.Fprintf(&text, "empty-error id=%d\n", id)
	}
	return text.String()
}

func TestResolve(t *testing.T) {
	const unset = "-"
	for name, c := range map[string]struct{ volume, claim, namespace, parameters, want string }{
		"nothing":            {unset, unset, unset, unset, ""},
		"the strongest wins": {unset, "disk-full", "read-only", "empty-error", "disk-full@PersistentVolumeClaim"},
		"none":               {"none", "disk-full", unset, unset, ""},
		"in its place": {unset, "disk-full; Inherit; empty-error", "power-loss", unset,
			"disk-full@PersistentVolumeClaim power-loss@Namespace empty-error@PersistentVolumeClaim"},
		"past an unset source":   {"inherit", unset, unset, "disk-full", "disk-full@parameters"},
		"through another":        {unset, "inherit", "inherit read-only", "disk-full", "disk-full@parameters read-only@Namespace"},
		"not past an override":   {unset, "inherit", "read-only", "disk-full", "read-only@Namespace"},
		"nothing below":          {unset, unset, unset, "inherit disk-full", "disk-full@parameters"},
		"left out":               {unset, "inherit except=disk-full,read-only healed=power-loss", "disk-full read-only power-loss empty-error", unset, "empty-error@Namespace"},
		"a comma continues":      {unset, "inherit except=disk-full, read-only", "read-only", unset, ""},
		"a space starts a rule":  {unset, "inherit except=disk-full read-only", "disk-full", unset, "read-only@PersistentVolumeClaim"},
		"written on both":        {unset, "inherit; Disk_Full", "disk-full", unset, "disk-full@PersistentVolumeClaim"},
		"invalid below":          {unset, "inherit disk-full", "disk-ful", unset, "invalid@Namespace"},
		"invalid but overridden": {unset, "disk-full", "disk-ful", unset, "disk-full@PersistentVolumeClaim"},
		"too many in all":        {unset, "inherit " + numberedRules(0, 40), numberedRules(40, 65), unset, "invalid@PersistentVolumeClaim"},
	} {
		settings := Settings{}
		for source, text := range map[Source]string{FromVolume: c.volume, FromClaim: c.claim, FromNamespace: c.namespace, FromParameters: c.parameters} {
			if text != unset {
				settings[source] = Setting{Text: text}
			}
		}
		resolution := Resolve(settings)
		var got []string
		for _, rule := range resolution.Rules {
			got = append(got, rule.String()+"@"+string(rule.Source))
		}
		if resolution.Err != nil {
			got = append(got, "invalid@"+string(resolution.ErrSource))
		}
		if strings.Join(got, " ") != c.want || resolution.Text != settings[resolution.Source].Text {
			t.Errorf("%s: got %q for the text %q, want %q", name, got, resolution.Text, c.want)
		}
	}
}

func TestInheritIsWrittenAsItIsRead(t *testing.T) {
	const want = "empty-error\ninherit except=disk-full,read-only healed=hang\nleaked-mount times=1"
	for _, text := range []string{want, `empty-error, INHERIT healed=hang except="Disk_Full read-only disk-full"; leaked-mount times=1`} {
		if list, err := ParseList(text); err != nil || list.String() != want {
			t.Errorf("%q: got %q and %v", text, list, err)
		}
	}
}

func TestMistakesWithInheritAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"inherit inherit":           "given twice",
		"none inherit":              "cannot stand beside inherit",
		"inherits":                  `did you mean "inherit"?`,
		"inherit excep=hang":        `did you mean "except"?`,
		"inherit except=disk-ful":   `did you mean "disk-full"?`,
		"disk-full inherit times=1": `inherit: unknown option "times"`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
