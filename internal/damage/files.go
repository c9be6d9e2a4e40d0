package damage

import (
	"github.com/faultcsi/faultcsi/internal/storage/tree"
)

func (v *volume) HasDirectory(relative string) (bool, error) {
	err := v.stored.WithRoot(func(root int) error {
		dir, err := tree.OpenDirectory(root, relative)
		if err != nil {
			return err
		}
		return dir.Close()
	})
	if tree.IsAbsent(err) {
		return false, nil
	}
	return err == nil, err
}
