class Scorer {
    public static void main(String[] words) {
        System.out.println(java.util.Arrays.stream(words).distinct().count());
    }
}
