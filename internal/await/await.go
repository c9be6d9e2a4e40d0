// Package await waits for a state of the cluster.
package await

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const pollInterval = 200 * time.Millisecond

// Until repeats check until it returns nil. If ctx ends first, the error says
// what was awaited and what check last found instead.
func Until(ctx context.Context, what string, check func() error) error {
	var last error
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		err := check()
		if ctx.Err() == nil || last == nil {
			last = err
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("gave up waiting for %s: %w", what, last)
	}
	return nil
}
