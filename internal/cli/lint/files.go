package lint

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var manifestExtensions = []string{".yaml", ".yml", ".json"}

// Path checks a file, a directory of files, or with "-" standard input.
func Path(root string, stdin io.Reader) []Finding {
	if info, err := os.Stat(root); err == nil && info.IsDir() && root != "-" {
		return directory(root)
	}
	content, err := read(root, stdin)
	if err == nil && len(bytes.TrimSpace(content)) == 0 {
		err = errors.New("it is empty: did the command that wrote it fail?")
	}
	if err != nil {
		return []Finding{{File: root, Problem: err.Error()}}
	}
	return Check(root, content)
}

func directory(root string) (findings []Finding) {
	_ = fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error { // errors become findings
		if err == nil && (entry.IsDir() || !slices.Contains(manifestExtensions, strings.ToLower(filepath.Ext(name)))) {
			return nil
		}
		path := filepath.Join(root, name)
		var content []byte
		if err == nil {
			content, err = read(path, nil)
		}
		switch templates := chartTemplates(path); {
		case err != nil:
			findings = append(findings, Finding{File: path, Problem: err.Error()})
		case templates != "" && bytes.Contains(content, []byte("{{")):
			note := Finding{File: templates, Skipped: `a Helm chart's templates: lint what "helm template" prints`}
			if !slices.Contains(findings, note) {
				findings = append(findings, note)
			}
		default:
			findings = append(findings, Check(path, content)...)
		}
		return nil
	})
	return findings
}

// chartTemplates returns the templates directory of a Helm chart, if the file is in one.
func chartTemplates(file string) string {
	absolute, _ := filepath.Abs(file) // without it, only the names in file are seen
	for dir, shown := filepath.Dir(absolute), filepath.Dir(file); dir != filepath.Dir(dir); dir, shown = filepath.Dir(dir), filepath.Join(shown, "..") {
		if filepath.Base(dir) != "templates" {
			continue
		}
		if _, err := os.Stat(filepath.Join(filepath.Dir(dir), "Chart.yaml")); err == nil {
			return shown
		}
	}
	return ""
}

// read takes just enough for Check to refuse input that is too large.
func read(path string, stdin io.Reader) ([]byte, error) {
	input := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		input = file
	}
	return io.ReadAll(io.LimitReader(input, maxFile+1))
}
