package faulttest

import (
	"context"
	"errors"
	"slices"

	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Targets lists what rules can be set on in a scope, and the workloads that have claims.
func (c *Client) Targets(ctx context.Context, scope Scope) (targets []Target, _ error) {
	r, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	chains, err := scope.load(ctx, r)
	var claims []Target
	for _, ch := range chains {
		if ch.checkOurs() != nil {
			continue
		}
		if ch.claim != nil {
			claims = append(claims, ch.home().Target)
		}
		if ch.volume != nil && ch.claim != nil {
			targets = append(targets, Volume(ch.volume.Name))
		}
		targets = append(targets, ch.home().Target)
	}
	nearby, podsErr := r.pods(ctx, scope.Namespace, "")
	for _, pod := range nearby {
		if !slices.ContainsFunc(pods.Claims(pod), func(name string) bool { return slices.Contains(claims, Claim(pod.Namespace, name)) }) {
			continue
		}
		targets = append(targets, Pod(pod.Namespace, pod.Name))
		if owner := pods.OwnerOf(pod); owner.Kind == pods.StatefulSet || owner.Kind == pods.Deployment {
			targets = append(targets, Target{faults.Source(owner.Kind), pod.Namespace, owner.Name})
		}
	}
	return sortedSet(targets), errors.Join(err, unlessHidden(podsErr))
}
