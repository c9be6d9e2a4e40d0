// Package chaos tries to make the real driver lose or leak something. The tests
// are short by default; flags give the long forms.
package chaos

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
)

const defaultSteps = 600

var (
	kills = flag.Int("kills", 40, "how many times to kill the driver, at least")
	steps = flag.Int("steps", defaultSteps, "how many steps to take against the model")
	seed  = flag.Uint64("seed", 1, "the seed of the random choices")
)

func TestMain(m *testing.M) { drivertest.Main(m) }

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// pick draws one of the items that fit, of which there must be one.
func pick[T any](random *rand.Rand, items []T, fits func(T) bool) T {
	items = shuffled(random, items)
	return items[slices.IndexFunc(items, fits)]
}

// stamp is the content of a volume's nth write.
func stamp(v *drivertest.Volume, n int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%24s%8d", v.Name, n), 256)
}

func writeStamp(v *drivertest.Volume, n int) error {
	file, err := os.OpenFile(v.DataPath(), os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(stamp(v, n))
	return errors.Join(err, file.Close())
}

func checkData(v *drivertest.Volume, want []byte) error {
	file, err := os.Open(v.DataPath())
	if err != nil {
		return err
	}
	defer file.Close()
	got := make([]byte, len(want))
	if _, err := file.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
		return fmt.Errorf("%s holds %.32q, not %.32q: %w", v.Name, got, want, err)
	}
	return nil
}
