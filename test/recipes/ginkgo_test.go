//go:build e2e

package recipes

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2" //nolint:revive // That is how Ginkgo suites are written.
	. "github.com/onsi/gomega"    //nolint:revive // Likewise.
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func TestTheGinkgoRecipe(t *testing.T) {
	t.Parallel()
	RegisterFailHandler(Fail)
	SetDefaultEventuallyPollingInterval(200 * time.Millisecond)
	RunSpecs(t, "Storage faults")
}

var _ = Describe("The database", func() {
	var config *rest.Config
	var namespace string

	BeforeEach(func() {
		var kubeconfig string
		var err error
		namespace, kubeconfig = deployDB(GinkgoT())
		config, err = clientcmd.BuildConfigFromFlags("", kubeconfig)
		Expect(err).NotTo(HaveOccurred())
	})

	readyReplicas := func(ctx context.Context) (int32, error) {
		set, err := kubernetes.NewForConfigOrDie(config).AppsV1().StatefulSets(namespace).Get(ctx, "db", metav1.GetOptions{})
		return set.Status.ReadyReplicas, err
	}

	It("takes a replica with a full disk out of service", func(ctx SpecContext) {
		f := faulttest.New(GinkgoT(), config).WithContext(ctx)
		claim := faulttest.Claim(namespace, "data-db-1")

		f.Inject(claim, "disk-full")
		f.Wait(claim, "disk-full", 1)
		Eventually(ctx, readyReplicas).Should(BeEquivalentTo(1))
		f.Heal(claim)
		Eventually(ctx, readyReplicas).Should(BeEquivalentTo(2))
	}, SpecTimeout(5*time.Minute))
})
