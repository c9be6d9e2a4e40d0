//go:build e2e

package e2e

import (
	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"

	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var claimCount = flag.Int("claims", 500, "how many claims BenchmarkManyClaims makes")

func BenchmarkReproduceTheDefaultFaults(b *testing.B) {
	s := newScene(b)
	for b.Loop() {
		s.faultcsi("reproduce")
	}
}

// latencies are from the API server's acceptance of an annotation to its effect.
type latencies []time.Duration

func (l latencies) report(b *testing.B) {
	slices.Sort(l)
	milliseconds := func(percentile int) float64 { return l[(len(l)*percentile+99)/100-1].Seconds() * 1000 }
	b.ReportMetric(0, "ns/op") // it would count the healing between trials
	b.ReportMetric(milliseconds(50), "p50-ms")
	b.ReportMetric(milliseconds(99), "p99-ms")
	b.ReportMetric(milliseconds(100), "max-ms")
}

func BenchmarkAnnotationToDiskFull(b *testing.B) {
	s := runningScene(b, withSize("1Gi"))
	line := s.directLine("app", "data")
	await := func(full bool) {
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(500 * time.Microsecond) {
			var stats unix.Statfs_t
			s.must(unix.Statfs(line.root+line.publish.GetTargetPath(), &stats))
			if full && stats.Bavail == 0 || !full && stats.Bavail > stats.Blocks*9/10 {
				return
			}
		}
		b.Fatalf("full never became %t", full)
	}
	var all latencies
	for b.Loop() {
		s.setRules("data", "disk-full")
		accepted := time.Now()
		await(true)
		all = append(all, time.Since(accepted))
		s.setRules("data", "none")
		await(false)
	}
	all.report(b)
}

func BenchmarkAnnotationToHungCallReleased(b *testing.B) {
	s := runningScene(b)
	line := s.directLine("app", "data")
	var all latencies
	for b.Loop() {
		s.setRules("data", "hang rpc=NodePublishVolume")
		answered := make(chan error, 1)
		go func() { answered <- line.republish(b.Context()) }()
		select {
		case err := <-answered:
			b.Fatalf("the call did not hang: %v", err)
		case <-time.After(100 * time.Millisecond):
		}
		s.setRules("data", "none")
		accepted := time.Now()
		s.must(<-answered)
		all = append(all, time.Since(accepted))
	}
	all.report(b)
}

func BenchmarkManyClaims(b *testing.B) {
	s := newScene(b)
	immediate := s.class("volumeBindingMode: Immediate")
	for i := range *claimCount {
		s.claim(fmt.Sprintf("data-%d", i), immediate, withSize("16Mi"))
	}
	for i := range *claimCount {
		s.volume(fmt.Sprintf("data-%d", i))
	}
	timed := func(word string, args ...string) time.Duration {
		start := time.Now()
		output := s.faultcsi(args...)
		elapsed := time.Since(start)
		if count := strings.Count(output, word); count != *claimCount {
			b.Fatalf("faultcsi %s says %q %d times", args[0], word, count)
		}
		return elapsed
	}
	var status, heal time.Duration
	for b.Loop() {
		for i := range *claimCount {
			s.setRules(fmt.Sprintf("data-%d", i), "stuck-unpublish")
		}
		s.eventually("every rule to be armed", func() error {
			if armed := strings.Count(s.faultcsi("status"), "armed"); armed != *claimCount {
				return fmt.Errorf("%d are", armed)
			}
			return nil
		})
		status += timed("armed", "status", "-A")
		heal += timed("healed", "heal", "--all")
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(status.Seconds()/float64(b.N), "status-s")
	b.ReportMetric(heal.Seconds()/float64(b.N), "heal-s")
}

// BenchmarkFiftyPods times 50 claims and their pods from creation to Running.
func BenchmarkFiftyPods(b *testing.B) {
	for b.Loop() {
		s := newScene(b)
		for i := range 50 {
			name := fmt.Sprint("app-", i)
			s.claim(name)
			s.pod(name, name)
		}
		for i := range 50 {
			s.waitRunning(fmt.Sprint("app-", i))
		}
	}
}

// BenchmarkRouterDelay times the same calls straight to a node's socket and through the router's.
func BenchmarkRouterDelay(b *testing.B) {
	s := newScene(b)
	create := &csi.CreateVolumeRequest{
		Name: s.Namespace,
		VolumeCapabilities: []*csi.VolumeCapability{{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		}},
		AccessibilityRequirements: &csi.TopologyRequirement{Preferred: []*csi.Topology{{Segments: map[string]string{names.TopologyKey: "node1"}}}},
	}
	for name, endpoint := range map[string]string{
		"direct": fmt.Sprintf("unix:///proc/%d/root/var/lib/kubelet/plugins/faultcsi.io/csi.sock", s.nodeProcess("node1").pid),
		"routed": fmt.Sprintf("unix:///proc/%d/root/csi/csi.sock", s.routerProcess().pid),
	} {
		b.Run(name, func(b *testing.B) {
			conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
			s.must(err)
			defer conn.Close()
			client, ctx, id := csi.NewControllerClient(conn), b.Context(), string(storage.IDFor(create.GetName()))
			took := map[string][]time.Duration{}
			for b.Loop() {
				start := time.Now()
				lap := func(call string, err error) {
					s.must(err)
					took[call], start = append(took[call], time.Since(start)), time.Now()
				}
				_, err = client.CreateVolume(ctx, create)
				lap("create", err)
				_, err = client.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: "node1", VolumeCapability: create.GetVolumeCapabilities()[0]})
				lap("attach", err)
				_, err = client.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: "node1"})
				lap("detach", err)
				_, err = client.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
				lap("delete", err)
			}
			for call, times := range took {
				slices.Sort(times)
				b.ReportMetric(times[len(times)/2].Seconds()*1000, call+"-p50-ms")
			}
		})
	}
}
