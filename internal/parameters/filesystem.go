package parameters

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// FilesystemKey is Kubernetes' own spelling of the filesystem's type.
const FilesystemKey = names.ParameterPrefix + "fstype"

// Filesystem returns the filesystem that a StorageClass's parameters ask for, or "" if they name none.
// Drivers spell the key fstype, fsType, fs_type, fs or filesystem, with or without a domain before it.
func Filesystem(parameters map[string]string) (faults.Filesystem, error) {
	var chosen faults.Filesystem
	var chosenBy string
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		filesystem := faults.Filesystem(strings.ToLower(strings.TrimSpace(parameters[key])))
		supported := filesystem == faults.Ext4 || filesystem == faults.XFS
		name := fold(path.Base(key))
		// To some drivers, the vaguer keys mean the name of a filesystem on their server.
		namesType := name == "fstype" || name == "filesystemtype" || supported && (name == "fs" || name == "filesystem")
		if !namesType || filesystem == "" {
			continue
		}
		switch {
		case !supported:
			return "", &Error{key, fmt.Sprintf("unknown filesystem %.64q: use %s or %s", parameters[key], faults.Ext4, faults.XFS)}
		case chosen != "" && chosen != filesystem, readByProvisioner(key) && readByProvisioner(chosenBy):
			return "", &Error{key, fmt.Sprintf("%s names the filesystem too: keep one of them", chosenBy)}
		}
		chosen, chosenBy = filesystem, key
	}
	return chosen, nil
}

// readByProvisioner reports whether the sidecar takes the type from this key. It refuses a class that has two such.
func readByProvisioner(key string) bool {
	return key == FilesystemKey || strings.EqualFold(key, "fstype")
}
