"""The sufficient statistics that scores and tests need: contingency tables and covariances."""
