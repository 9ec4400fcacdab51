permit (principal in Group::"corp:support", action == Action::"thread.read", resource)
when { context.agent == Agent::"k8s:system:serviceaccount:agents:mailbot" };
