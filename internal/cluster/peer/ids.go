package peer

import (
	"fmt"
	"regexp"

	"github.com/faultcsi/faultcsi/internal/storage"
)

var idForm = regexp.MustCompile(`^([a-z]+)-[0-9a-f]{24}$`)

func parseID(prefix, text string) (storage.ID, error) {
	if match := idForm.FindStringSubmatch(text); match == nil || match[1] != prefix {
		return "", fmt.Errorf("%w: %.80q is not an ID", storage.ErrInvalid, text)
	}
	return storage.ID(text), nil
}

func parseVolumeID(text string) (storage.ID, error)   { return parseID("vol", text) }
func parseSnapshotID(text string) (storage.ID, error) { return parseID("snap", text) }
func parseGroupID(text string) (storage.ID, error)    { return parseID("group", text) }
